heddle_layer(optim
  SOURCES bundle.cpp gradients.cpp layout.cpp optimizer.cpp rules.cpp scaler.cpp schedule.cpp shards.cpp
          state_dict.cpp step.cpp updates.cpp
  USES tensor dist)
