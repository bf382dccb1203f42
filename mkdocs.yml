site_name: hsirestore
theme:
  name: readthedocs
  highlightjs: false
nav:
  - index.md
  - Tasks:
      - scoring.md
      - blocks.md
      - cleaning.md
      - sharpening.md
      - comparing.md
      - cluster.md
  - Reference:
      - conventions.md
      - cubes.md
      - restoring.md
      - metrics.md
      - degradations.md
      - baselines.md
      - datasets.md
      - splits.md
      - files.md
      - command-line.md
      - devices.md
      - reference.md
  - How it works:
      - denoising.md
      - upscaling.md
      - models.md
      - model-cards.md
      - benchmarks.md
      - contributing.md
exclude_docs: |
  *.dot
  *.py
validation:
  anchors: warn
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            heading_level: 2
            show_root_heading: true
            show_source: false
            extensions: [docs/examples_as_code.py]
