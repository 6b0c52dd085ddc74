"""The live view: devices, a method and the twin, on one page in the browser."""
