"""Self-contained HTML reports.

A bench is drawn in a run whose target is there and large. Its map leaves out the uniform ambient
field and dipoles that are very far away. Traces that ride on a much larger field are drawn less
their medians. The spectrum is Welch's one-sided amplitude density: for each component, the RMS over
the sensors. A gap is more than 1.5 sample periods between valid samples.
"""
