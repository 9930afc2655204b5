heddle_layer(data
  SOURCES
    blame.cpp collate.cpp dataset.cpp host_tensor.cpp jsonl.cpp loader.cpp permutation.cpp
    prefetcher.cpp recipe.cpp sqlite.cpp sqlite_dataset.cpp stacking.cpp tensor_dataset.cpp
    text_file.cpp tokens.cpp uploader.cpp value.cpp
    csv/cells.cpp csv/columns.cpp csv/dataset.cpp csv/footer.cpp csv/layout.cpp
    csv/records.cpp
    images/exif.cpp images/folder.cpp images/image.cpp images/jpeg.cpp images/png.cpp images/resize.cpp
  USES tensor io
  PRIVATE nlohmann_json::nlohmann_json JPEG::JPEG PNG::PNG SQLite::SQLite3
          ${HEDDLE_UTF8PROC_LIBRARY})
target_include_directories(heddle_data SYSTEM PRIVATE ${HEDDLE_UTF8PROC_INCLUDE})
