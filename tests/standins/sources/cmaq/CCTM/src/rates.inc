! Stand-in for chemistry. The last bits of the first sum show fused multiply-add, and those of
! the second show which of glibc's vector functions were called.
subroutine print_rates()
  integer :: i
  real :: x(4096)
  x = [(real(i + command_argument_count()) / 713, i = 1, size(x))]
  print '(a, z0)', 'products=', sum(int(transfer(x * x * 0.37 + x * 1.1, [1]), 8))
  print '(a, z0)', 'functions=', sum(int(transfer(exp(-x) * log(x + 1) * x**1.7, [1]), 8))
end subroutine
