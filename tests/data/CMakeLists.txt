heddle_test(data
  SOURCES collate_test.cpp dataset_test.cpp files_test.cpp loader_test.cpp
  USES data
  PRIVATE SQLite::SQLite3)
