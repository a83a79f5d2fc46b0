# cmake -DFROM=file -DTO=file.inc -P Embed.cmake writes a file's bytes as a string literal to #include.

file(READ ${FROM} digits HEX)
string(REGEX REPLACE "(..)" "\\\\x\\1" escaped "${digits}")
file(WRITE ${TO} "\"${escaped}\"sv\n")
