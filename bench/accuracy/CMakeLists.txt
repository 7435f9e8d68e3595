add_executable(predict-runs predict_runs.cpp)
target_link_libraries(predict-runs PRIVATE caravan_plan)
