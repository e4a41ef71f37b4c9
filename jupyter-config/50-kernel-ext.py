# Loads kernel-ext into each new kernel. `jupyter agent disable` removes this file.


def _load_kernel_ext() -> None:
    import sys
    from importlib.util import find_spec

    from IPython import get_ipython

    try:
        if find_spec("kernel_ext"):  # a profile serves the kernels of other environments too
            get_ipython().extension_manager.load_extension("kernel_ext")
    except Exception as error:  # raising would skip the user's later start-up files
        print(f"kernel-ext did not load: {error}", file=sys.stderr)


_load_kernel_ext()
del _load_kernel_ext
