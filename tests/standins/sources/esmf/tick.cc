extern "C" void esmf_tick_() {}
