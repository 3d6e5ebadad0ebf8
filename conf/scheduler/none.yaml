# The rate stays constant.
