#pragma once
#include <finddb.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define EXPECT(condition)                                                                          \
    do {                                                                                           \
        if (!(condition)) {                                                                        \
            fprintf(stderr, "%s:%d: %s\nlast error: %s\n", __FILE__, __LINE__, #condition,         \
                    finddb_last_error());                                                          \
            exit(1);                                                                               \
        }                                                                                          \
    } while (0)
#define OK(call) EXPECT((call) == FINDDB_OK)
#define FAILS(call, status, words) EXPECT((call) == status && strstr(finddb_last_error(), words))
#define INVALID(call, words) FAILS(call, FINDDB_ERROR_INVALID, words)
#define SAME(a, b) EXPECT(strcmp(a, b) == 0)
