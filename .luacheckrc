std = "luajit"
files["fixtures/programs/site.lua"].std = "ngx_lua"
files["fixtures/programs/in_turn.lua"].globals = { "init", "request", "wrk" }
