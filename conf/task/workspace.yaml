# A HistFactory workspace in pyhf's JSON: see docs/measurement.md.
_target_: lf2i_lightning.tasks.workspace.WorkspaceTask
path: null # the workspace, which may be background-only
patch: null # a JSON patch that adds the signal, or a patch set
signal: null # which patch of a set: its name, or its values
measurement: null # the name of one of the file's measurements; null for the first
upper: null # the end of the signal strength's range; null for twice the largest asymptotic limit
