subroutine dynamics()
  call esmf_tick()
  call print_rates()
end subroutine

#include "rates.inc"
