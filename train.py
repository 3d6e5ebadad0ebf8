"""Train, calibrate, diagnose and report. Installed, this is `lf2i-train`."""

from lf2i_lightning.app.train import main

if __name__ == "__main__":
    main()
