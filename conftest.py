from importlib.util import find_spec

# Doctests import every module, and this one needs an optional extra.
collect_ignore = [] if find_spec("skpro") else ["src/condflow/skpro.py"]
