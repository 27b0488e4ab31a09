# cmake -DNM=... -DOBJCOPY=... -DINPUT=... -DOUTPUT=... -P hide_symbols.cmake
# Turns the object INPUT into OUTPUT, in which only the namespace lockstep::engine can be linked to.

# objcopy cannot make GCC's "unique" symbols local, so those get names that no one else has.
execute_process(COMMAND ${NM} --portability --defined-only ${INPUT}
  OUTPUT_VARIABLE symbols COMMAND_ERROR_IS_FATAL ANY)
string(REGEX MATCHALL "\n[^ \n]+ u " unique "\n${symbols}")
list(TRANSFORM unique REPLACE "\n([^ ]+) u " "--redefine-sym=\\1=lockstep.\\1")

# The namespace's functions, const methods, and the run-time types of its exceptions.
set(public _ZN _ZNK _ZTIN _ZTSN _ZTVN)
list(TRANSFORM public REPLACE "(.+)" "--keep-global-symbol=\\18lockstep6engine*")

execute_process(COMMAND ${OBJCOPY} --wildcard ${public} ${unique} ${INPUT} ${OUTPUT}
  COMMAND_ERROR_IS_FATAL ANY)
file(REMOVE ${INPUT})
