"""The signals of each source, such as a camera: input, harm, shortcut, frozen and mps_area."""
