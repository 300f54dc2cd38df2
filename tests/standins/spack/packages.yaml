# The stand-in for GCHP uses none of these, so they need not exist.
packages:
  expat:
    buildable: false
    externals: [{spec: expat@2.7.1 ~libbsd, prefix: /usr}]
  udunits:
    buildable: false
    externals: [{spec: udunits@2.2.28, prefix: /usr}]
