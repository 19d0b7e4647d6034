// Written by capture/bpf/c/build.sh, from the folders that have a walker.
// clang-format off
#pragma once
#include "lua/walker.h"
#include "perl/walker.h"
#include "php/walker.h"
#include "python/walker.h"
#include "ruby/walker.h"
#include "v8/walker.h"
#define EACH_WALKER(DO) DO(lua) DO(perl) DO(php) DO(python) DO(ruby) DO(v8)
