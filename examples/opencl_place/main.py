import numpy as np
import opencl_place

import onloan as ol

place = ol.DevicePlace("OpenCLPlace")
x = ol.to_variable(np.arange(6).reshape(2, 3).T, dtype="float32", place=place)
opencl_place.double(x)  # returns at once; the next use of x waits for it
print(x.place, x.tolist())
print(ol.memory.stats(place).allocated, "bytes")
