//! Groups of settings are structs that can grow, so each field needs a method to set it.

/// Defines a group with its defaults, and a documented setter for each field.
macro_rules! settings_group {
    (
        $(#[$meta:meta])*
        pub struct $Group:ident {
            $($(#[doc = $doc:literal])+ $field:ident: $Type:ty = $default:expr,)+
        }
    ) => {
        $(#[$meta])*
        #[derive(Clone, Debug, PartialEq)]
        #[must_use]
        pub struct $Group {
            $(pub(crate) $field: $Type,)+
        }

        impl Default for $Group {
            fn default() -> Self {
                Self { $($field: $default,)+ }
            }
        }

        impl $Group {$(
            $(#[doc = $doc])+
            pub fn $field(mut self, $field: $Type) -> Self {
                self.$field = $field;
                self
            }
        )+}
    };
}

pub(super) use settings_group;
