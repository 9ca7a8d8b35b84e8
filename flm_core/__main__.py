"""`python -m flm_core` is `flm`."""

from flm_core.cli import main

if __name__ == "__main__":
    main(prog_name="flm")
