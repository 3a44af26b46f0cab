"""A bare Panel page with as many plots as the app opens with."""

import numpy as np
import panel as pn
from bokeh.plotting import figure

plots = [figure(name=name, title=name, width=400, height=300) for name in ("margins", "accuracy", "cost")]
for plot in plots:
    plot.line(np.arange(120), np.sin(np.arange(120) / 9), legend_label="a line")
pn.Row(*plots).servable()
