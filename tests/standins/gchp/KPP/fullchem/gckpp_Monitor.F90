! A stand-in for the list that KPP writes of a mechanism's species.
MODULE gckpp_Monitor
  CHARACTER(LEN=8), PARAMETER, DIMENSION(2) :: SPC_NAMES_0 = (/ &
     'Two     ','RR12    ' /) ! index up to 2
  CHARACTER(LEN=8), PARAMETER, DIMENSION(1) :: SPC_NAMES_1 = (/ &
     'Radical ' /) ! index up to 3
  CHARACTER(LEN=8), PARAMETER, DIMENSION(3) :: SPC_NAMES = (/&
    SPC_NAMES_0, SPC_NAMES_1 /)
  CHARACTER(LEN=8), PARAMETER, DIMENSION(1) :: FAM_NAMES = (/ &
     'Family  ' /)
END MODULE gckpp_Monitor
