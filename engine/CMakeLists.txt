lockstep_library(base FOLDERS base)
lockstep_library(tensor FOLDERS tensor LINKS lockstep_base)
