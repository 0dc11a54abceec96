// Types and attributes that do not parse or verify.
// RUN: tilefuse-opt %s --split-input-file --verify-diagnostics

// expected-error @+1 {{a view holds integers or floats}}
func.func private @view_of_indices(!tile.view<4xindex, strides [1], align 8>)

// -----

// expected-error @+1 {{a view has one stride for each axis}}
func.func private @missing_stride(!tile.view<4x4xf32, strides [1], align 4>)

// -----

// expected-error @+1 {{a view's alignment is a power of two, at least the size of an element}}
func.func private @odd_alignment(!tile.view<4xf32, strides [1], align 12>)

// -----

// expected-error @+1 {{a view's alignment is a power of two, at least the size of an element}}
func.func private @small_alignment(!tile.view<4xf32, strides [1], align 2>)

// -----

// expected-error @+1 {{a digit's size and stride are positive}}
func.func private @empty_digit(tensor<4xf32, #tile.layout<lane [(0)]>>)

// -----

// expected-error @+1 {{a digit's size and stride are positive}}
func.func private @digit_without_stride(tensor<4xf32, #tile.layout<lane [(4, 0, 0)]>>)

// -----

// expected-error @+1 {{a schedule has no field 'speed'}}
func.func private @unknown_field() attributes {tile.schedule = #tile.schedule<speed = 1>}

// -----

// expected-error @+1 {{'rows' must be from 1 to 4096}}
func.func private @field_too_small() attributes {tile.schedule = #tile.schedule<rows = 0>}

// -----

// expected-error @+1 {{'overlap' must be from 0 to 1}}
func.func private @field_too_large() attributes {tile.schedule = #tile.schedule<overlap = 2>}

// -----

// expected-error @+1 {{'tile.schedule' must be a #tile.schedule}}
func.func private @not_a_schedule() attributes {tile.schedule = 4}

// -----

// expected-error @+1 {{unknown attribute "tile.speed"}}
func.func private @unknown_attribute() attributes {tile.speed}

// -----

// expected-error @+1 {{unknown target "sm_10"}}
module @unknown_target attributes {tile.target = "sm_10"} {}
