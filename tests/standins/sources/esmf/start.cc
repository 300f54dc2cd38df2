// A stand-in for ESMF. A program with two copies of this file frees the vector twice at exit.
#include <vector>

std::vector<int> datatypes(1000);

extern "C" void esmf_start_() { datatypes[0] = 1; }
