site_name: icl-opt
site_description: The Ideal Continual Learner on CVXPY
theme:
  name: readthedocs
exclude_docs: |
  *.py
  __pycache__/
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_style: google
            docstring_options:
              warn_missing_types: false
            filters: ["!^_"]
            heading_level: 3
            members_order: source
            merge_init_into_class: true
            show_root_full_path: false
            show_root_heading: true
            show_source: false
nav:
  - Overview: index.md
  - Tutorials: tutorials.md
  - How to:
      - Tasks and families: tasks.md
      - Data and their precision: data.md
      - The ideal learner: ideal-learner.md
      - Formulations and gradients: formulations.md
      - Solution sets: solution-sets.md
      - Asking why: reasons.md
      - The relaxed learner: relaxed.md
      - Heads on frozen features: heads.md
      - Growing, starting, remembering: growing.md
      - PyTorch: pytorch.md
      - Streams and workers: streams.md
      - scikit-learn: scikit-learn.md
      - Matrix factorization: subspace.md
      - State files: state-files.md
  - Checking and comparing:
      - Verifying: verify.md
      - Variants and conjectures: variants.md
      - Comparing learners: compare.md
      - The command line: command-line.md
  - Reference:
      - API: api.md
      - Errors and inputs: errors.md
      - The method: method.md
      - What is exact: exactness.md
      - Tolerances and limits: tolerances.md
      - Benchmarks: benchmarks.md
      - The papers: papers.md
      - Changelog: changelog.md
  - For maintainers:
      - Architecture: architecture.md
      - Special cases of cones: cones.md
      - The file format: file-format.md
