caravan_module(train USES nn comm schedule)
