// Forced into the g++ build of a .cu file, so that it compiles as plain C++.
#include <math.h>
#include <string.h>

#include "interface.h"
#include "language.h"
#include "entry.h"
#include "maths.h"
#include "memory.h"
#include "warps.h"
