"""Which regions each model leaves out. Neighbours such as the two Inca Cities stay together."""

# Nothing is chosen by these. They are scored once, when the recipe is fixed.
SET_ASIDE = {"Pisaq", "Oswego_Edge", "Caterpillar", "Bilbao", "Manhattan_Frontinella"}
FOLDS = [
    {"Ithaca", "Binghamton", "Potsdam", "Atka", "Cortland", "Schenectady"},
    {"Inca_City", "Inca_City_Ridges", "Macclesfield", "Geneseo", "Buffalo", "Taichung"},
    {"Wellington", "Manhattan_Classic", "Giza", "Starburst", "Halifax"},
]
LEFT_OUT = {f"fold{n}": SET_ASIDE | fold for n, fold in enumerate(FOLDS)}
LEFT_OUT |= {"cnn": SET_ASIDE}
