caravan_module(health USES search economics LINKS pugixml::pugixml ${CMAKE_DL_LIBS})
