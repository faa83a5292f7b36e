// The C++17 API of finddb: finddb.h with ownership and exceptions. That header has the details.
//
// - A failure throws finddb::Error. What a callback throws comes out of the call that ran it.
// - Problems, configs, answers, plans, records, handles and stores are cheap to copy, and threads
//   may share them. A callback can keep its problem and config by copying them.
// - get() gives the C handle, for any function of finddb.h.
#pragma once

#include "finddb/db.hpp"
#include "finddb/problems.hpp"
#include "finddb/solvers.hpp"
#include "finddb/store.hpp"
