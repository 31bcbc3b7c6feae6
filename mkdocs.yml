site_name: multilevelcoda_pymc
site_description: Bayesian multilevel compositional data analysis in Python
use_directory_urls: false
exclude_docs: |
  *.py
  __pycache__/
validation:
  anchors: warn
  omitted_files: warn
theme:
  font: false
  features: [content.code.copy, navigation.sections, search.highlight]
markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: { permalink: true, toc_depth: 2 }
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_style: numpy
            docstring_section_style: list
            docstring_options: { warnings: false }
            show_source: false
            show_root_heading: true
            show_root_full_path: false
nav:
  - From design to model: index.md
  - Data:
      - files.md
      - data.md
  - Models:
      - formulas.md
      - days.md
      - cohorts.md
      - surveys.md
      - outcomes.md
      - zeros.md
      - priors.md
      - pymc.md
  - Results:
      - substitution.md
      - questions.md
      - prediction.md
      - importance.md
      - simulation.md
      - papers.md
      - reports.md
  - Reference:
      - api.md
      - reference.md
      - coming-from-r.md
      - methods.md
      - performance.md
      - limitations.md
      - architecture.md
