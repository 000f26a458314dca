site_name: gatewise
site_description: Write a recurrent cell as its equations, and derive the rest.
theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections]
exclude_docs: |
  hooks.py
  __pycache__
hooks: [docs/hooks.py]
markdown_extensions: [tables, pymdownx.superfences, pymdownx.highlight, {toc: {permalink: true}}]
validation:
  omitted_files: warn
  anchors: warn
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            heading_level: 3
            merge_init_into_class: true
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            show_bases: false
            filters: ["!^_"]
            docstring_options: {warnings: false}
nav:
  - Start: index.md
  - Tasks:
      - Reading data: data.md
      - Forecasting: forecast.md
      - A forecast in daily use: routine.md
      - Classifying sensor runs: classify.md
      - Regression and remaining life: regress.md
      - Detecting faults: detect.md
      - Text: text.md
      - Python and notebooks: python.md
      - Training: training.md
      - Scores and probabilities: scores.md
      - Comparing and tuning: compare.md
  - Layers and cells:
      - How an LSTM works: lstm.md
      - Moving from nn.LSTM: layers.md
      - Writing a cell: cells.md
      - On a GPU: gpu.md
  - Explaining:
      - Diagnosis: diagnose.md
      - Troubleshooting: troubleshooting.md
  - Shipping:
      - The model file: model-file.md
      - Export and streaming: deploy.md
      - Export to C: c.md
      - The server: serve.md
  - Benchmarks:
      - Kernel speed: benchmarks/speed.md
      - Modern cells: benchmarks/modern-cells.md
      - GPU speed: benchmarks/gpu.md
      - Forecasting: benchmarks/forecast.md
      - Daily use: benchmarks/routine.md
      - Sensors: benchmarks/sensors.md
      - Text: benchmarks/text.md
      - Large files: benchmarks/scale.md
      - Diagnosis: benchmarks/doctor.md
      - Shipping: benchmarks/ship.md
      - What helps: benchmarks/what-helps.md
  - Reference:
      - Python: reference/python.md
      - Command line: reference/commands.md
      - Limits: limits.md
      - Architecture: architecture.md
      - Extending gatewise: extending.md
