"""The live view: devices, a method and the twin, on one page in the browser.

A procedure that only places the target and acquires is listened to without a pause. Any other is
repeated in real time if no device is real, and otherwise waits for the user. When a device fails,
the stage stops, the supplies turn off and the other sensors' traces go on. The page loads nothing
from elsewhere.

The prediction is the bench as designed, with the errors that the file gives as plain numbers, under
the commands that were really sent. It has no noise and no clutter. Its target is where the
simulation has it, or on real and replayed devices where the method last found it. It cannot know
the phase of a real drive that runs freely. While the page only listens to real devices, a question
about a frame's pose gets no prediction.
"""
