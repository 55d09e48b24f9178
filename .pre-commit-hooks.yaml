- id: muster-check
  name: muster check
  description: Check AWS ParallelCluster files, offline.
  entry: muster check
  language: python
  files: cluster[^/]*(/[^/]*)?\.ya?ml$
  require_serial: true
