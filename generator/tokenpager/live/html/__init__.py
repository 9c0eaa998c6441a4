"""HTML pages from Jinja2 templates: the style, charts and number formats that reports and `view` share."""

from tokenpager.live.html.charts import Chart, Line, Span, Threshold
from tokenpager.live.html.formats import quantity
from tokenpager.live.html.pages import check_replaceable, render, save

__all__ = ["Chart", "Line", "Span", "Threshold", "check_replaceable", "quantity", "render", "save"]
