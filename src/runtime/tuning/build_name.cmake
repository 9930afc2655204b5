# Writes OUTPUT, which defines `build_name` from VERSION and the content of INPUTS.
set(hashes "")
foreach(input IN LISTS INPUTS)
  file(SHA256 "${input}" hash)
  string(APPEND hashes "${hash}")
endforeach()
string(SHA256 hash "${hashes}")
string(SUBSTRING "${hash}" 0 12 hash)
file(WRITE "${OUTPUT}"
  "namespace heddle::autotune {\nconst char* build_name() { return \"${VERSION}+${hash}\"; }\n}\n")
