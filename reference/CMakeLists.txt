lockstep_library(oracle FOLDERS oracle LINKS lockstep_graph)
# The oracle's own sums may take any order: their error is 2^29 times smaller than what it checks.
target_compile_options(lockstep_oracle PRIVATE -fopenmp-simd)
set_source_files_properties(oracle/products.cpp PROPERTIES COMPILE_OPTIONS -ffp-contract=fast)
