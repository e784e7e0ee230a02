/* The DDK headers need only va_list. */
#pragma once
#include <vadefs.h>
