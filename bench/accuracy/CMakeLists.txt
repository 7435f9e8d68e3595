add_executable(predict-runs predict_runs.cpp)
target_link_libraries(predict-runs PRIVATE caravan_plan)

add_executable(caravan-with-presets with_presets.cpp)
target_link_libraries(caravan-with-presets PRIVATE caravan_cli)
