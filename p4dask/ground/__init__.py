"""Where on Mars an image lies, worked out without SPICE."""
