#define print_rates chemistry
#include "rates.inc"
