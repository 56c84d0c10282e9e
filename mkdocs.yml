site_name: pytorch-data-processor
use_directory_urls: false
theme:
  name: material
  font: false
  features: [navigation.sections, content.code.copy]
validation:
  anchors: warn
  omitted_files: warn
markdown_extensions:
  - tables
  - pymdownx.superfences
  - toc: {permalink: true}
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            docstring_options: {warn_missing_types: false, warn_unknown_params: false}
            filters: ["!^_", "!_extra_state$"]
            heading_level: 3
            inherited_members: true
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_source: false
nav:
  - index.md
  - Features:
      - features.md
      - text.md
      - dates.md
      - derived.md
      - expressions.md
      - joins.md
      - time-series.md
      - histories.md
      - custom.md
  - Data:
      - files.md
      - cells.md
      - inference.md
      - cli.md
  - Training:
      - training.md
      - tensors.md
      - dlpack.md
      - sklearn.md
      - loader.md
      - service.md
      - layers.md
  - Shipping:
      - saving.md
      - serving.md
  - Reference:
      - performance.md
      - accuracy.md
      - limits.md
      - choosing.md
      - migration.md
      - api.md
      - contributing.md
