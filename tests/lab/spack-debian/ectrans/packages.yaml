packages:
  ecbuild: {require: ["@=3.10.0-debian"]}
  ectrans: {require: ["@=1.5.1-debian"]}
  # fckit is optional, and would bring eckit and Python.
  fiat: {require: ["@=1.4.1-debian ~fckit"]}

  blas: {require: [openblas]}
  lapack: {require: [openblas]}
  fftw-api: {require: [fftw]}
  openblas:
    buildable: false
    externals:
      - spec: openblas@0.3.29 threads=openmp
        prefix: /usr
        extra_attributes: {debian: libopenblas-openmp-dev}
  fftw:
    buildable: false
    externals:
      - spec: fftw@3.3.10 ~mpi precision=float,double
        prefix: /usr
        extra_attributes: {debian: libfftw3-dev}
