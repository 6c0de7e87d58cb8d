"""Groups passages into titled themes, for `discover` and for the reasons of `ask`."""
