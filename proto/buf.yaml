version: v2
lint:
  use:
    - STANDARD
    - COMMENTS
  # Its names are not ours to choose.
  ignore:
    - oip
breaking:
  use:
    - FILE
