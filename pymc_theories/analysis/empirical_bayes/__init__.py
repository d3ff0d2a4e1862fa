"""The group model behind `peb`, and the posteriors that it is fitted to."""
