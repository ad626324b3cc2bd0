site_name: GTX
extra_css: [tables.css]
theme: readthedocs
validation:
  omitted_files: warn
  anchors: warn
  unrecognized_links: warn
hooks: [docs/cli_reference.py]
exclude_docs: |
  *.py
  __pycache__/
markdown_extensions:
  - toc:
      permalink: true
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            show_root_heading: true
            separate_signature: true
            show_signature_annotations: true
            line_length: 80
            merge_init_into_class: true
            docstring_section_style: list
            members_order: source
            filters: ["!^_"]
            extensions: [unpack_typeddict]
            show_source: false
            heading_level: 3
nav:
  - Tutorial:
      - index.md
      - tutorial.md
  - How-to guides:
      - Score attributions:
          - scoring.md
          - score-files.md
      - Benchmark methods:
          - suites.md
          - benchmark.md
          - add-method.md
          - add-model.md
          - measure-faithfulness.md
          - shift.md
      - Recipes:
          - recipe-captum.md
          - recipe-grad-cam.md
          - recipe-trainer.md
          - recipe-language-model.md
          - recipe-smd.md
          - recipe-paper.md
      - Prepare and publish data:
          - convert.md
          - add-series.md
          - add-images.md
          - add-text.md
          - add-grids.md
          - publishing.md
      - Extend GTX:
          - add-dataset.md
          - add-metric.md
  - Concepts:
      - glossary.md
      - splits.md
      - uncertainty.md
      - faithfulness.md
      - contrast.md
      - architecture.md
      - comparison.md
  - Reference:
      - Interfaces:
          - api.md
          - cli.md
      - Data:
          - datasets.md
          - plants.md
          - loaders.md
          - format.md
          - series-inputs.md
          - image-inputs.md
          - text-inputs.md
          - hub.md
      - Scoring:
          - metrics.md
          - scorer.md
      - Benchmark:
          - suite-tasks.md
          - leaderboard.md
          - protocol.md
          - methods.md
          - method-interface.md
          - series-models.md
          - image-models.md
          - text-models.md
          - run-directory.md
      - Results:
          - results.md
          - shift-results.md
          - paper.md
          - speed.md
