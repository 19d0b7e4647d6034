//! The names of Java's classes and methods.

use std::borrow::Cow;
use std::sync::LazyLock;

use regex::Regex;

/// Each has a pattern for a name with a counter, an address or a random word in it, and what stays of that. Tools part
/// packages and addresses with different signs.
const VARYING: [(&str, &str); 9] = [
    (r"(\$\$Lambda)(\$\d+)?([/.+_](0x[0-9a-f]+|\d+))*", "$1"),
    // A hidden class has its address before the method's name.
    (r"[/.+]0x[0-9a-f]{9,16}(?:[./]\d+)?((?:\.|;?::)[\pL_$<])", "$1"),
    (r"(LambdaForm\$[A-Z]+|\$\$InjectedInvoker)[/.]\d+", "$1"),
    (r"(jdk[./]proxy)\d+([./])", "$1$2"),
    (r"((?:^|[./ ])L?\$Proxy|reflect[./]Generated\w+?Accessor)\d+", "$1"),
    (r"(\$\$[A-Za-z]+By[A-Za-z]+)\$\$-?[0-9a-f]+(_\d+)?\b", "$1"),
    (r"([.:]CGLIB\$\w+)\$\d+", "$1"),
    (
        r"(\$(?:ByteBuddy|MockitoMock|Hibernate[A-Za-z]+|auxiliary|accessor|original))(?:\$[A-Za-z0-9]{7,10}\b)",
        "$1",
    ),
    (r"(_\$\$_(?:jvst|javassist))[0-9a-f]*_[0-9a-f]+", "$1"),
];

/// Leaves out what changes between runs in the names of generated classes and methods.
pub fn stable_name(name: &str) -> Cow<'_, str> {
    static PATTERNS: LazyLock<Vec<(Regex, &str)>> = LazyLock::new(|| {
        VARYING.iter().filter_map(|&(pattern, kept)| Some((Regex::new(pattern).ok()?, kept))).collect()
    });
    let mut name = Cow::Borrowed(name);
    if name.contains('$') || name.contains("0x") || name.contains("Accessor") {
        for (pattern, kept) in &*PATTERNS {
            if let Cow::Owned(shorter) = pattern.replace_all(&name, *kept) {
                name = shorter.into();
            }
        }
    }
    name
}

/// A generated class whose stable name is shared with others.
#[derive(Debug, PartialEq, Eq)]
pub enum Generated<'a> {
    /// It passes a call on to one method, as a lambda's class does. `host` is the class that it is named after.
    Forwarder { host: &'a str },
    /// It passes all of an interface's calls to a handler.
    Proxy,
}

impl<'a> Generated<'a> {
    /// The packages in `class` are parted by dots.
    pub fn of(class: &'a str) -> Option<Self> {
        let forwarder = class.split_once("$$Lambda").or_else(|| class.split_once("$auxiliary$"));
        let host = forwarder
            .map(|(host, _)| host)
            .or(class.starts_with("jdk.internal.reflect.Generated").then_some(""));
        let is_proxy = class.rsplit('.').next()?.starts_with("$Proxy");
        host.map(|host| Self::Forwarder { host }).or(is_proxy.then_some(Self::Proxy))
    }
}

/// The JVM encodes each half of a surrogate pair by itself. Plain UTF-8 is read too.
pub fn from_modified_utf8(mut bytes: &[u8]) -> String {
    let mut plain = Vec::with_capacity(bytes.len());
    loop {
        bytes = match *bytes {
            [0xed, first @ 0xa0..=0xaf, second, 0xed, third @ 0xb0..=0xbf, fourth, ref rest @ ..] => {
                let half = |high: u8, low: u8| 0xd000 | u16::from(high & 0x3f) << 6 | u16::from(low & 0x3f);
                plain.extend(String::from_utf16_lossy(&[half(first, second), half(third, fourth)]).bytes());
                rest
            }
            [byte, ref rest @ ..] => {
                plain.push(byte);
                rest
            }
            [] => return String::from_utf8_lossy(&plain).into(),
        };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_changes_between_runs_is_left_out() {
        for (name, stable) in [
            ("Job$$Lambda$2.run", "Job$$Lambda.run"),
            ("Job$$Lambda$14+0x00007f3a4c000a08.run", "Job$$Lambda.run"),
            ("void Job$$Lambda/0x80000002a.run()", "void Job$$Lambda.run()"),
            ("shop/Job$$Lambda$2.0x00007f3a4c000a08.1831932724.run", "shop/Job$$Lambda.run"),
            ("Lshop/Job$$Lambda$2/1831932724;::run", "Lshop/Job$$Lambda;::run"),
            (
                "java.lang.invoke.LambdaForm$MH+0x00007f3a4c001000.invoke",
                "java.lang.invoke.LambdaForm$MH.invoke",
            ),
            (
                "java.lang.invoke.LambdaForm$DMH/471910020.invokeStatic",
                "java.lang.invoke.LambdaForm$DMH.invokeStatic",
            ),
            ("shop.Rule/0x0000000800c01000.<init>", "shop.Rule.<init>"),
            ("jdk.proxy2.$Proxy14.find", "jdk.proxy.$Proxy.find"),
            ("com/sun/proxy/$Proxy3.find", "com/sun/proxy/$Proxy.find"),
            ("$Proxy0.find", "$Proxy.find"),
            (
                "jdk.internal.reflect.GeneratedMethodAccessor12.invoke",
                "jdk.internal.reflect.GeneratedMethodAccessor.invoke",
            ),
            (
                "Cart$$EnhancerBySpringCGLIB$$9f3a1c07_2.CGLIB$total$3",
                "Cart$$EnhancerBySpringCGLIB.CGLIB$total",
            ),
            (
                "Cart$$EnhancerByCGLIB$$1c07$$FastClassByCGLIB$$e2.invoke",
                "Cart$$EnhancerByCGLIB$$FastClassByCGLIB.invoke",
            ),
            ("Cart$ByteBuddy$k3XpQ9aZ$auxiliary$Zb81LmQe.call", "Cart$ByteBuddy$auxiliary.call"),
            ("Cart$HibernateProxy$k3XpQ9aZ.total$accessor$Zb81LmQe", "Cart$HibernateProxy.total$accessor"),
            ("Cart_$$_jvst7e1_1a.total", "Cart_$$_jvst.total"),
        ] {
            assert_eq!(stable_name(name), stable);
        }
    }

    #[test]
    fn numbers_that_tell_functions_apart_stay() {
        for name in [
            "Job.lambda$main$0",
            "Job$1.run",
            "Job$Proxy2.run",
            "shop.core$fn__1234.invoke",
            "shop.GeneratedCartAccessor2.get",
            "net.bytebuddy.ByteBuddy$Something.run",
            "libshop.so+0x00007f3a4c001000",
        ] {
            assert_eq!(stable_name(name), name);
        }
    }

    #[test]
    fn letters_beyond_the_first_plane_survive_in_both_encodings() {
        assert_eq!(from_modified_utf8(b"a\xed\xa1\x82\xed\xbe\xb7\xe9\x87\x8e"), "a𠮷野");
        assert_eq!(from_modified_utf8("a𠮷野".as_bytes()), "a𠮷野");
    }
}
