site_name: featstore
use_directory_urls: false
exclude_docs: |
  *.py
  __pycache__/
theme:
  name: material
  font: false
  features: [navigation.sections, navigation.footer, content.code.copy, search.highlight]
validation:
  anchors: warn
  omitted_files: warn
markdown_extensions:
  - pymdownx.superfences
  - toc: {permalink: true}
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            heading_level: 3
            show_root_heading: true
            show_source: false
            show_bases: false
            separate_signature: true
            members_order: source
            filters: ["!^_", "^__getitem__$"]
nav:
  - Start: index.md
  - tutorial.md
  - concepts.md
  - How to:
      - how-to/tagged-words.md
      - how-to/prompts.md
      - how-to/trust-a-score.md
      - how-to/causal-tests.md
      - how-to/new-texts.md
      - how-to/heads-and-neurons.md
      - how-to/trees.md
      - how-to/figures.md
      - how-to/vectors.md
      - how-to/own-model.md
      - how-to/train-an-lstm.md
      - how-to/large-jobs.md
      - how-to/share.md
      - how-to/repair.md
      - how-to/from-neurox.md
  - Studies:
      - studies/index.md
      - studies/belinkov2017.md
      - studies/zhang2018.md
      - studies/pretrained.md
  - Reference:
      - reference/commands.md
      - reference/json.md
      - reference/python.md
      - reference/corpora.md
      - reference/transformers.md
      - reference/lstm.md
      - reference/probes.md
      - reference/statistics.md
      - reference/service.md
      - reference/store-format.md
      - reference/performance.md
