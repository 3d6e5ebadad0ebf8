"""Confidence sets for a table of observations, from a saved run. See `--help`."""

from lf2i_lightning.app.evaluate import main

if __name__ == "__main__":
    main()
