"""The prevailing direction of some fans, if they have one. Angles are in degrees."""

from dataclasses import dataclass

import numpy as np
from scipy import special

# Fans within this of a direction agree with it, as a sixth of random ones would.
AGREEING = 30
_CHANCE = 2 * AGREEING / 360
_BLUR = 20
_FALSE_ALARMS = 0.03
_LEAST_SHARE, _LEAST_SECOND_SHARE = 0.35, 0.2


@dataclass(frozen=True)
class Wind:
    """`confidence` is the share of fans that agree, less its standard error. NaN means none."""

    angle: float = np.nan
    confidence: float = np.nan
    second_angle: float = np.nan
    second_share: float = np.nan


def difference(a: np.ndarray | float, b: np.ndarray | float) -> np.ndarray:
    """From -180 to 180.

    >>> float(difference(10, 350))
    20.0
    """
    return (np.subtract(a, b) + 180) % 360 - 180


def circular_mean(angles: np.ndarray) -> float:
    return float(np.angle(np.exp(1j * np.radians(angles)).sum(), deg=True) % 360)


def circular_spread(angles: np.ndarray) -> float:
    """The circular standard deviation; NaN for fewer than two."""
    if len(angles) < 2:
        return np.nan
    length = np.clip(abs(np.exp(1j * np.radians(angles)).mean()), 1e-9, 1)
    return float(np.degrees(np.sqrt(2 * np.log(1 / length))))


def prevailing(angles: np.ndarray, least: int = 0) -> Wind:
    """The commonest direction and a second, each only if chance would not give it.

    `least` fans must agree with each. Where many point the opposite way, sources and tips may have
    been confused, and there is no direction.
    """
    first, agreeing = _peak(angles, least)
    opposed = (np.abs(difference(angles, first + 180)) <= AGREEING).sum()
    if np.isnan(first) or opposed >= agreeing / 2:
        return Wind()
    second, seconded = _peak(angles[np.abs(difference(angles, first)) > AGREEING], least)
    share, count = agreeing / len(angles), len(angles)
    if seconded < _LEAST_SECOND_SHARE * count or not _are_apart(angles, first, second):
        if share < _LEAST_SHARE:
            return Wind()
        second = np.nan
    else:  # where fans of both winds merge they point between, and would pull the weaker aside
        second = _climbed(angles, second, _BLUR / 2)
    error = np.sqrt(share * (1 - share) / count + 0.25 / count**2)
    confidence = (share + 0.5 / count - error) / (1 + 1 / count)  # Wilson's lower bound
    return Wind(first, confidence, second, np.nan if np.isnan(second) else seconded / count)


def _density(angles: np.ndarray, at: np.ndarray) -> np.ndarray:
    counts, _ = np.histogram(angles % 360, 720, (0, 360))
    return _weights(np.arange(0.25, 360, 0.5), at[:, None]) @ counts


def _weights(angles: np.ndarray, at: np.ndarray | float, blur: float = _BLUR) -> np.ndarray:
    return np.exp((np.cos(np.radians(angles - at)) - 1) / np.radians(blur) ** 2)


def _climbed(angles: np.ndarray, peak: float, blur: float = _BLUR) -> float:
    """The top of the blurred directions' hill, from a point on it."""
    arrows = np.exp(1j * np.radians(angles))
    for _ in range(30):
        peak = float(np.angle(_weights(angles, peak, blur) @ arrows, deg=True) % 360)
    return peak


def _peak(angles: np.ndarray, least: int) -> tuple[float, int]:
    """The densest direction and how many agree with it; NaN and 0 if chance explains them."""
    if len(angles) < max(least, 3):
        return np.nan, 0
    trials = np.arange(0.0, 360, 5)
    peak = _climbed(angles, trials[_density(angles, trials).argmax()])
    agreeing = int((np.abs(difference(angles, peak)) <= AGREEING).sum())
    # One fan agrees with itself, and more fans give chance more directions to try.
    chance = special.bdtrc(agreeing - 2, len(angles) - 1, _CHANCE) * min(len(angles) / 3, 12)
    return (peak, agreeing) if agreeing >= least and chance < _FALSE_ALARMS else (np.nan, 0)


def _are_apart(angles: np.ndarray, first: float, second: float) -> bool:
    """Whether fans thin out between two directions, which are otherwise one broad wind."""
    between = _density(angles, first + np.linspace(0, 1, 20) * difference(second, first))
    return bool(between.min() < 0.9 * between[-1])
